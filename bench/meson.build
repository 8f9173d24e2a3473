subdir('kernel')
subdir('gpu')
subdir('service')
