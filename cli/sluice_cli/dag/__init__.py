"""`sluice dag`: run a DAG's children where their parent's data is."""
