if get_option('examples').allowed()
  subdir('c')
endif
