@id("default-permit")
@description("Whatever no policy forbids is permitted.")
permit (principal, action, resource);
