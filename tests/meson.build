# Seconds. It is longer than Check's limit on one test, which names the test that hangs.
program_timeout = 900

subdir('unit')
subdir('fuzz')
subdir('system')
