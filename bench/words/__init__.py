"""The parts of bench/word_errors.py."""
