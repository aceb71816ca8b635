# Two masters with three minions, of which db1 is behind a separate bridge, and a second site with one more.
# Separate reactors copy jobs, returns and events to MongoDB, and a NATS client follows the end of each job.
#
#   docker compose up -d --build
#   docker compose exec salt1 salt '*' state.apply
#   docker compose exec mongodb mongosh salt --eval 'db.saltReturns.findOne()'
#   docker compose logs reader
#
# With the masters' streams on a three-node NATS cluster:
#
#   NATRON_LOG=store docker compose --profile store up -d --build
name: natron

x-natron: &natron
  build: .
  init: true
  restart: on-failure

x-nats: &nats
  image: nats:2.12
  profiles: [store]
  command: [-c, /etc/nats.conf]

services:
  salt1:
    <<: *natron
    hostname: salt1
    command: [start-master]
    volumes:
      - ./deploy/top/master:/etc/salt/master:ro
      - ./deploy/${NATRON_LOG:-own}.d:/etc/salt/master.d:ro
      - ./deploy/states:/srv/salt:ro
      - ./deploy/pillar:/srv/pillar:ro
      - seed:/seed
      - salt1-pki:/etc/salt/pki
      - salt1-cache:/var/cache/salt
      - salt1-run:/var/run/salt
  salt2:
    <<: *natron
    hostname: salt2
    command: [start-master]
    volumes:
      - ./deploy/top/master:/etc/salt/master:ro
      - ./deploy/${NATRON_LOG:-own}.d:/etc/salt/master.d:ro
      - ./deploy/states:/srv/salt:ro
      - ./deploy/pillar:/srv/pillar:ro
      - seed:/seed
      - salt2-pki:/etc/salt/pki
      - salt2-cache:/var/cache/salt
  web1:
    <<: *natron
    hostname: web1
    command: [natron, minion]
    volumes:
      - ./deploy/minion/minion:/etc/salt/minion:ro
      - web1-pki:/etc/salt/pki
  web2:
    <<: *natron
    hostname: web2
    command: [natron, minion]
    volumes:
      - ./deploy/minion/minion:/etc/salt/minion:ro
      - web2-pki:/etc/salt/pki
  db1:
    <<: *natron
    hostname: db1
    command: [natron, minion]
    volumes:
      - ./deploy/bridge-minion/minion:/etc/salt/minion:ro
      - db1-pki:/etc/salt/pki

  add-parts:
    <<: *natron
    command: [add-parts]
    volumes:
      - salt1-run:/var/run/salt
      - bridge-key:/parts/bridge
      - reactors-key:/parts/reactors
  edge:
    <<: *natron
    command: [natron, bridge]
    depends_on:
      add-parts: {condition: service_completed_successfully}
    volumes:
      - ./deploy/bridge/master:/etc/salt/master:ro
      - bridge-key:/parts/bridge:ro
  reactors:
    <<: *natron
    command: [natron, reactors]
    depends_on:
      add-parts: {condition: service_completed_successfully}
    volumes:
      - ./deploy/reactors/master:/etc/salt/master:ro
      - reactors-key:/parts/reactors:ro

  mongodb:
    image: mongo:8.0
    volumes:
      - mongodb-data:/data/db
  add-reader:
    <<: *natron
    command: [add-reader]
    volumes:
      - salt1-run:/var/run/salt
      - reader:/reader
  reader:
    image: natsio/nats-box
    restart: on-failure
    depends_on:
      add-reader: {condition: service_completed_successfully}
    command: [nats, -s, "tls://salt1:4222,tls://salt2:4222", --tlsca, /reader/natron-ca.pem, --nkey, /reader/dashboard.nk, sub, --raw, "ev.salt.job.*.done"]
    volumes:
      - reader:/reader:ro

  ams-master:
    <<: *natron
    command: [natron, master]
    volumes:
      - ./deploy/site/master:/etc/salt/master:ro
      - ./deploy/site/minion:/etc/salt/minion:ro
      - ./deploy/pillar:/srv/pillar:ro
      - ams-pki:/etc/salt/pki
      - ams-cache:/var/cache/salt
      - ams-run:/var/run/salt
  ams-syndic:
    <<: *natron
    command: [natron, syndic]
    volumes:
      - ./deploy/site/master:/etc/salt/master:ro
      - ./deploy/site/minion:/etc/salt/minion:ro
      - ./deploy/pillar:/srv/pillar:ro
      - ams-pki:/etc/salt/pki
      - ams-cache:/var/cache/salt
      - ams-run:/var/run/salt
  ams-web1:
    <<: *natron
    hostname: web1
    command: [natron, minion]
    volumes:
      - ./deploy/site-minion/minion:/etc/salt/minion:ro
      - ams-web1-pki:/etc/salt/pki

  nats1:
    <<: *nats
    environment: {NATS_NAME: nats1}
    volumes:
      - ./deploy/nats.conf:/etc/nats.conf:ro
      - nats1-data:/data
  nats2:
    <<: *nats
    environment: {NATS_NAME: nats2}
    volumes:
      - ./deploy/nats.conf:/etc/nats.conf:ro
      - nats2-data:/data
  nats3:
    <<: *nats
    environment: {NATS_NAME: nats3}
    volumes:
      - ./deploy/nats.conf:/etc/nats.conf:ro
      - nats3-data:/data

volumes:
  seed:
  salt1-pki:
  salt1-cache:
  salt1-run:
  salt2-pki:
  salt2-cache:
  web1-pki:
  web2-pki:
  db1-pki:
  ams-pki:
  ams-cache:
  ams-run:
  ams-web1-pki:
  mongodb-data:
  reader:
  bridge-key:
  reactors-key:
  nats1-data:
  nats2-data:
  nats3-data:
