subdir('kernel')
