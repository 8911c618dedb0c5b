subdir('common')
subdir('device')
subdir('tensor')
subdir('preprocess')
subdir('postprocess')
subdir('results')
subdir('model')
subdir('source')
subdir('audit')
subdir('reader')
subdir('app')
foreach folder : ['describe', 'track', 'draw', 'streams']
  if import('fs').exists(folder / 'meson.build')
    subdir(folder)
  endif
endforeach
