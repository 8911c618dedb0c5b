core_sources += files('annotations.c', 'json.c', 'public.c')
