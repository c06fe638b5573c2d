exports: data
warehouse: warehouse.db
