"""The three-way merge of the shipped course into an edited course."""
