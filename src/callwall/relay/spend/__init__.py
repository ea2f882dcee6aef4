"""What a request costs, in micro-cents: the most before it is sent, and the price of its usage afterwards."""
