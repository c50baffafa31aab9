"""Gene annotations, gene-set enrichment and interaction networks."""
