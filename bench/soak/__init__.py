"""Online learning from Kafka to a served score, through kills and poisoned data."""
