name: rware/warehouse
id: rware-tiny-2ag-v2  # any of RWARE's Gymnasium ids
