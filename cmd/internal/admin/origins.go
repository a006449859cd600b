package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"penstock/feature/api"
	"penstock/internal/setting"
)

// checkHost stops DNS rebinding, by which a page from a foreign name comes to
// share an origin with this listener. An IP address cannot be rebound, and a
// rebound page has no token, so with tokens any name passes unless some are listed.
func (c *Config) checkHost(request *http.Request) error {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: request.Host}).Hostname()), ".")
	if _, err := netip.ParseAddr(host); err == nil || host == "localhost" {
		return nil
	}
	if len(c.Tokens) > 0 && len(c.AllowedHosts) == 0 {
		return nil
	}
	for _, allowed := range c.AllowedHosts {
		if setting.Pattern(strings.ToLower(allowed)).Match(host) {
			return nil
		}
	}
	return api.Refuse(http.StatusForbidden, "the host %q is not in admin.allowed_hosts", host)
}

// checkOrigin refuses a browser's request on behalf of a foreign page, and adds
// the CORS headers for a page that is allowed.
func (c *Config) checkOrigin(request *http.Request, answer http.Header) error {
	answer.Add("Vary", "Origin")
	origin := request.Header.Get("Origin")
	if origin == "" {
		return nil
	}
	if slices.Contains(c.AllowedOrigins, origin) {
		answer.Set("Access-Control-Allow-Origin", origin)
		return nil
	}
	if isOwnOrigin(request, origin) {
		return nil
	}
	return api.Refuse(http.StatusForbidden, "the origin %q is not in admin.allowed_origins", origin)
}

func isOwnOrigin(request *http.Request, origin string) bool {
	parsed, err := url.Parse(origin)
	return err == nil && parsed.Host != "" && strings.EqualFold(parsed.Host, request.Host)
}

// forAnotherSite reports a request that a browser makes for a foreign page, allowed
// or not. It presents its certificate there too, and for an image sends no Origin.
func forAnotherSite(request *http.Request) bool {
	origin := request.Header.Get("Origin")
	return origin != "" && !isOwnOrigin(request, origin) || !slices.Contains([]string{"", "none", "same-origin"}, request.Header.Get("Sec-Fetch-Site"))
}
