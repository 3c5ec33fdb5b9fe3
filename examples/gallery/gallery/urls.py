from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView
from django.http import JsonResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path

from gallery.models import Photo


@login_required
def photos(request):
    return render(request, "photos.html", {"photos": Photo.objects.select_related("owner").order_by("-id")[:10]})


@login_required
def photo(request, number):
    return render(request, "photos.html", {"photos": [get_object_or_404(Photo, id=number)]})


@login_required
def upload(request):
    new = Photo.objects.create(owner=request.user, title=request.POST["title"], file=request.FILES["photo"])
    return JsonResponse({"id": new.id}, status=201)


@login_required
def progress(request, number):
    def events(file):
        yield "event: started\ndata: 0\n\n"
        with file.open() as stored:
            yield f"event: done\ndata: {len(stored.read())}\n\n"

    return StreamingHttpResponse(events(get_object_or_404(Photo, id=number).file), content_type="text/event-stream")


urlpatterns = [
    path("accounts/login/", LoginView.as_view(template_name="login.html")),
    path("photos/", photos),
    path("photos/new/", upload),
    path("photos/<int:number>/", photo),
    path("photos/<int:number>/progress/", progress),
]
