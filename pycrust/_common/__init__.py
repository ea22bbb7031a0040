"""What every other part may use. It imports none of them."""
