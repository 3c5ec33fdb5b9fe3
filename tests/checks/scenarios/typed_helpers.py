def is_ok(response):
    assert response.status == 200
