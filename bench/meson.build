subdir('kernel')
subdir('gpu')
subdir('service')
subdir('train')
