package admin

import (
	"net/http"

	"penstock/cmd/internal/admin/console"
	"penstock/feature/api"
)

// pageRoutes are the same in every proxy of a version, so they need no token. A
// browser could not send one for them.
func (s *Server) pageRoutes() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Path: "/{$}", Access: api.Anyone, Handle: func(c *api.Call) error { return answerFile(c, "index.html") }},
		{Method: http.MethodGet, Path: "/console/{file...}", Access: api.Anyone, Handle: func(c *api.Call) error {
			return answerFile(c, c.Request.PathValue("file"))
		}},
		{Method: http.MethodGet, Path: "/openapi.json", Access: api.Anyone, Handle: func(c *api.Call) error { return c.Answer(s.description) }},
	}
}

func answerFile(c *api.Call, name string) error {
	content, mediaType, found := console.File(name)
	if !found {
		return api.Refuse(http.StatusNotFound, "the console has no file %q; it begins at /", name)
	}
	c.Header().Set("Content-Type", mediaType)
	c.Header().Set("Content-Security-Policy", console.Policy)
	c.Header().Set("Referrer-Policy", "no-referrer")
	_, err := c.Write(content)
	return err
}
