"""Transfer from another site: the signatures and modes that `borrow=` provides."""
