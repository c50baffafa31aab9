"""The pooled domain-adversarial network (DANN). It operates on arrays only."""
