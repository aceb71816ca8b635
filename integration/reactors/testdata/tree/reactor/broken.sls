x: {{ data.absent.field }}
