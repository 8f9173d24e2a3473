"""What the black-box tests share: a real bflyd, the bfly command, and a raw wire client."""
