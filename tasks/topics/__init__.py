"""The `product` setting: topics of an order log's products, their shares as features, and typical products."""
