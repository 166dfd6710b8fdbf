"""What a tensor is: recipes as frozen data, and the geometry and value tables that follow from them."""
