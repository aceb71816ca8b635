{{ opts.root_dir }}/never: file.touch
other: nosuch.present
