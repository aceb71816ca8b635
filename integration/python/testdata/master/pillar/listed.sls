#!jinja|lines names
{{ grains.id }}
