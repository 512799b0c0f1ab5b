"""Starting, watching and stopping the product's processes."""
