subdir('unit')
subdir('fuzz')
subdir('system')
