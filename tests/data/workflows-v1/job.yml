in: {type: config, columns: [{name: id, type: long}], values: [[[1]]]}
out: {type: sqlite, database: out.db, table: t, mode: insert}
