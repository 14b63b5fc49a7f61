"""`dstrain report`: from run folders to tables, plots and a page."""
