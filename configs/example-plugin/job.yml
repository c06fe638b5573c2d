in:
  type: config
  columns:
    - {name: id, type: long}
    - {name: email, type: string}
  values:
    - - [1, ann@example.com]
      - [2, no address]
    - - [3, bo@example.org]
filters:
  - {type: domain, source: email}
out: {type: folder, path: out}
