"""How well a view matches a query. There is one module for each embedder and kind of query."""
