subdir('store')
subdir('ops')
