# Read by deploy/package, which sets ARCH, VERSION and TREE. No path is also one of Salt's packages.
name: natron
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The Natron project
homepage: https://github.com/natron-salt/natron
license: Apache-2.0
description: |
  Control plane for Salt's minions
  A master, syndic, API and minion that run on Salt's configuration, keys and
  state trees. It installs beside Salt, and starts nothing by itself.
suggests: [git, gnupg]
deb: {compression: gzip}
contents:
  - {src: "${TREE}/bin", dst: /usr/lib/natron, type: tree, expand: true}
  - {src: ../lib/natron/natron, dst: /usr/bin/natron, type: symlink}
  - {src: ../lib/natron/natron-minion, dst: /usr/bin/natron-minion, type: symlink}
  - {src: "${TREE}/share/systemd/*", dst: /usr/lib/systemd/system/, expand: true}
  - {src: "${TREE}/share/man/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${TREE}/share/bash/natron", dst: /usr/share/bash-completion/completions/natron, expand: true}
  - {src: "${TREE}/share/zsh/_natron", dst: /usr/share/zsh/vendor-completions/_natron, expand: true, packager: deb}
  - {src: "${TREE}/share/zsh/_natron", dst: /usr/share/zsh/site-functions/_natron, expand: true, packager: rpm}
  - {src: "${TREE}/share/doc", dst: /usr/share/doc/natron, type: tree, expand: true}
  - {dst: /usr/share/natron, type: dir, file_info: {mode: 0755}}
  - {src: "${TREE}/share/alerts.yml", dst: /usr/share/natron/alerts.yml, expand: true}
  - {src: "${TREE}/share/logrotate", dst: /usr/share/natron/logrotate, expand: true}
scripts:
  postinstall: deploy/packaging/postinstall
  preremove: deploy/packaging/preremove
  postremove: deploy/packaging/postremove
