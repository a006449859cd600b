package krb5

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
)

const maxProfileFiles = 256

// includable matches the names that MIT's includedir reads.
var includable = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)

// Profile is what a login needs from krb5.conf: the realms, and where their KDCs are.
// gokrb5's own reader skips includes, and refuses or panics on lines that distributions ship.
type Profile struct {
	DefaultRealm string

	lookUpKDCs string              // dns_lookup_kdc
	kdcs       map[string][]string // by realm
	realms     map[string]string   // by host or domain
}

// ReadProfile reads files in MIT's format, and those that they include. The first value of a key wins.
func ReadProfile(read func(path string) ([]byte, error), paths ...string) (*Profile, error) {
	r := profileReader{read: read, profile: &Profile{kdcs: map[string][]string{}, realms: map[string]string{}}}
	for _, path := range paths {
		if err := r.file(path); err != nil {
			return nil, err
		}
	}
	if !r.sawSection {
		return nil, fmt.Errorf("%s has no [section]; is it the right file?", strings.Join(paths, ":"))
	}
	return r.profile, nil
}

type profileReader struct {
	read       func(path string) ([]byte, error)
	profile    *Profile
	files      int
	sawSection bool
}

func (r *profileReader) file(path string) error {
	if r.files++; r.files > maxProfileFiles {
		return fmt.Errorf("over %d files are included; does one include itself?", maxProfileFiles)
	}
	content, err := r.read(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if slices.Contains(content, 0) {
		return fmt.Errorf("%s is not text; is it the keytab?", path)
	}
	var place []string // the section, then the blocks that are open
	lines := strings.Split(string(content)+"\n", "\n")
	for i, line := range lines {
		words := strings.Fields(line)
		line = strings.TrimSpace(line)
		key, value, isRelation := strings.Cut(line, "=")
		key, value = strings.Trim(key, "* \t"), strings.TrimSpace(value)
		switch {
		case strings.Contains(line, "\r"):
			return fmt.Errorf("%s has lines that end in CR alone; save it with LF or CRLF", path)
		case line == "" || line[0] == '#' || line[0] == ';':
		case len(words) > 1 && !isRelation && (words[0] == "include" || words[0] == "includedir"):
			if err := r.include(words[0], strings.TrimSpace(line[len(words[0]):])); err != nil {
				return err
			}
		case line[0] == '[' && len(place) <= 1:
			section, _, _ := strings.Cut(line[1:], "]")
			place, r.sawSection = []string{section}, true
		case len(place) == 0, line == "{": // MIT skips what precedes the first section
		case line[0] == '}' && len(place) > 1:
			place = place[:len(place)-1]
		case !isRelation:
			return fmt.Errorf("%s, line %d: expected KEY = VALUE; is a brace missing, or one too many?", path, i+1)
		case strings.HasPrefix(value, "{") && strings.HasSuffix(value, "}"):
			return fmt.Errorf("%s, line %d: put a block's content on lines of its own", path, i+1)
		case strings.HasPrefix(value, "{"), value == "" && strings.TrimSpace(lines[i+1]) == "{":
			place = append(place, key)
		case value != "":
			r.profile.set(place, key, strings.Trim(strings.Fields(value)[0], `"*`))
		}
	}
	return nil
}

func (r *profileReader) include(directive, path string) error {
	if directive == "include" {
		return r.file(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a file that is copied into a container often leaves its folder behind
		return fmt.Errorf("includedir: %w", err)
	}
	for _, entry := range entries {
		if includable.MatchString(entry.Name()) && !entry.IsDir() {
			if err := r.file(filepath.Join(path, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Profile) set(place []string, key, value string) {
	switch section, depth := place[0], len(place); {
	case section == "libdefaults" && depth == 1 && key == "default_realm":
		p.DefaultRealm = cmp.Or(p.DefaultRealm, value)
	case section == "libdefaults" && depth == 1 && key == "dns_lookup_kdc":
		p.lookUpKDCs = cmp.Or(p.lookUpKDCs, strings.ToLower(value))
	case section == "realms" && depth == 2 && key == "kdc":
		p.kdcs[place[1]] = append(p.kdcs[place[1]], value)
	case section == "domain_realm" && depth == 1:
		key = strings.ToLower(key)
		p.realms[key] = cmp.Or(p.realms[key], value)
	}
}

func (p *Profile) usesDNS() bool {
	return !slices.Contains([]string{"false", "no", "n", "off", "nil", "0"}, p.lookUpKDCs)
}

// CheckRealm reports why no KDC of the realm could be found, if that is known without asking DNS.
func (p *Profile) CheckRealm(realm string) error {
	switch {
	case len(p.addresses(realm)) > 0:
		return nil
	case len(p.kdcs[realm]) > 0:
		return fmt.Errorf("the realm %s has only KDCs behind an HTTPS proxy, which are not supported; add a kdc = HOST:PORT", realm)
	case !p.usesDNS():
		return fmt.Errorf("names no kdc for the realm %s, and dns_lookup_kdc is off; add one under [realms], and mind the realm's case", realm)
	}
	return nil
}

func (p *Profile) addresses(realm string) (addresses []string) {
	for _, kdc := range p.kdcs[realm] {
		if strings.Contains(kdc, "://") {
			continue
		}
		kdc = kdc[strings.IndexByte(kdc, '/')+1:] // Heimdal's tcp/HOST
		if _, _, err := net.SplitHostPort(kdc); err != nil {
			kdc = net.JoinHostPort(strings.Trim(kdc, "[]"), "88")
		}
		addresses = append(addresses, kdc)
	}
	return addresses
}

// realmOf gives the realm of a host by [domain_realm], or nothing. As in MIT's
// library, an entry for example.com covers the hosts beneath it too.
func (p *Profile) realmOf(host string) string {
	for more := true; more; {
		if realm := p.realms[host]; realm != "" {
			return realm
		}
		if _, host, more = strings.Cut(host, "."); p.realms["."+host] != "" {
			return p.realms["."+host]
		}
	}
	return ""
}

// config is made anew for each exchange, because gokrb5 shuffles its lists of KDCs in place.
func (p *Profile) config() *config.Config {
	c := config.New()
	c.LibDefaults.DNSLookupKDC = p.usesDNS()
	c.LibDefaults.UDPPreferenceLimit = 1 // TCP only, which every KDC must offer: RFC 4120, 7.2.2
	c.LibDefaults.DefaultTktEnctypeIDs, c.LibDefaults.DefaultTGSEnctypeIDs = aesTypes(), aesTypes()
	for realm := range p.kdcs {
		c.Realms = append(c.Realms, config.Realm{Realm: realm, KDC: p.addresses(realm)})
	}
	return c
}

// aesTypes are the encryption types on offer. The older ones are deprecated by RFC 8429.
func aesTypes() []int32 {
	return []int32{
		etypeID.AES256_CTS_HMAC_SHA1_96, etypeID.AES256_CTS_HMAC_SHA384_192,
		etypeID.AES128_CTS_HMAC_SHA1_96, etypeID.AES128_CTS_HMAC_SHA256_128,
	}
}
