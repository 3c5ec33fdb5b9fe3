from django.http import JsonResponse

from club.models import Audit


def refuse(why):
    return JsonResponse({"error": why}, status=409)


def audit(request, action, **detail):
    Audit.objects.create(actor=request.user, action=action, detail=detail)
