service: {user: app, group: app, workers: 4, log_dir: /var/log/app}
ntp: [0.pool.example.test, 1.pool.example.test, 2.pool.example.test]
teams: [platform, payments, search, data]
