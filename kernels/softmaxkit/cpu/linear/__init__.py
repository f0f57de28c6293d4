"""The linear model's matrix products, and the drivers that run blocks of rows through them."""
