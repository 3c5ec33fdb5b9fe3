from club.models import Account, ApiKey, Coupon, Event, Post, Product, Shift

Post.objects.bulk_create(Post() for _ in range(8))
Coupon.objects.bulk_create(Coupon(code=code) for code in ("SPRING", "SUMMER"))
Shift.objects.bulk_create(Shift(team=team, person=person) for team in ("day", "night") for person in range(2))
Event.objects.bulk_create(Event(seats=1) for _ in range(3))
Account.objects.bulk_create(Account(balance=100) for _ in range(4))
Product.objects.bulk_create(Product(price=20) for _ in range(3))
ApiKey.objects.bulk_create(ApiKey(name=name) for name in ("deploy", "reports"))
