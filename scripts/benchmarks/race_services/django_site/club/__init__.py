"""A members' club: a shop, a forum, bookings and a rota."""
