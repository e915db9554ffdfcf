"""Reading and writing files safely: as people save them, as agents may plant them, under crashes."""
