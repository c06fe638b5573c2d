"""`exec: {type: dask}`: tasks run on a Dask cluster, and the commit stays with the job."""
