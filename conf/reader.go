package conf

import (
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

// maxVisits bounds the work that aliases of aliases can ask for.
const maxVisits = 2_000_000

// A reader walks the YAML tree and notes each mistake instead of stopping at it.
type reader struct {
	path     string
	mistakes []mistake
	visits   int
}

// A section is a mapping with known keys. A key without a value counts as absent.
type section struct {
	*reader
	node   *yaml.Node
	what   string
	values map[string]*yaml.Node
	broken bool // it is no mapping, so its missing keys are not further mistakes
}

func (r *reader) resolve(node *yaml.Node) *yaml.Node {
	r.visits++
	if r.visits == maxVisits {
		r.fail(node, "aliases expand to more than %d values", maxVisits)
	}
	if r.visits >= maxVisits || node == nil {
		return nil
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.Tag == "!!null" {
		return nil
	}
	return node
}

// entries yields the keys and values of a mapping, then those that it merges in with <<.
func (r *reader) entries(node *yaml.Node, what string) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		seen := map[string]int{} // key → the mapping that gave it
		mappings := []*yaml.Node{node}
		for i := 0; i < len(mappings); i++ {
			mapping := r.resolve(mappings[i])
			if mapping == nil {
				continue
			}
			if mapping.Kind != yaml.MappingNode {
				r.fail(mapping, "%s must be a mapping of keys to values", what)
				continue
			}
			for pair := range slices.Chunk(mapping.Content, 2) {
				key, value := pair[0], pair[1]
				source, repeated := seen[strings.ToLower(key.Value)]
				switch {
				case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
					mappings = append(mappings, value.Content...)
				case key.Tag == "!!merge":
					mappings = append(mappings, value)
				case repeated && source == i:
					r.fail(key, "%s has %q twice", what, key.Value)
				case !repeated:
					seen[strings.ToLower(key.Value)] = i
					if !yield(key, value) {
						return
					}
				}
			}
		}
	}
}

func (r *reader) section(node *yaml.Node, what string, keys ...string) section {
	s := section{reader: r, node: node, what: what, values: map[string]*yaml.Node{}}
	if mapping := r.resolve(node); mapping != nil {
		s.broken = mapping.Kind != yaml.MappingNode
	}
	for key, value := range r.entries(node, what) {
		name := strings.ToLower(key.Value)
		switch {
		case slices.Contains(keys, name):
			s.values[name] = r.resolve(value)
		case r.resolve(value) == nil: // a stray word, which may be part of a password
			r.fail(key, "%s has an unknown key without a value; put a space after each colon, and quote values with commas", what)
		default:
			r.fail(key, "unknown key %q in %s; the keys are %s", key.Value, what, strings.Join(keys, ", "))
		}
	}
	return s
}

func (s section) has(key string) bool { return s.values[key] != nil }

func (s section) require(keys ...string) {
	for _, key := range keys {
		if !s.has(key) && !s.broken {
			s.fail(s.node, "%s needs %q", s.what, key)
		}
	}
}

func (s section) list(key string) []*yaml.Node {
	node := s.values[key]
	if node == nil {
		return nil
	}
	if node.Kind != yaml.SequenceNode {
		s.fail(node, "%q must be a list, such as [a, b]", key)
		return nil
	}
	var items []*yaml.Node
	for _, item := range node.Content {
		if value := s.resolve(item); value != nil {
			items = append(items, value)
		} else {
			s.fail(item, "%q has an empty item", key)
		}
	}
	return items
}

var reference = regexp.MustCompile(`\$?\$\{[^}]*\}`)

// scalar returns a value with ${NAME} and ${file:PATH} filled in, and whether that worked.
func (r *reader) scalar(node *yaml.Node, key string) (string, bool) {
	if node == nil {
		return "", false
	}
	if node.Kind != yaml.ScalarNode {
		r.fail(node, "%q must be a single value", key)
		return "", false
	}
	if !strings.HasPrefix(node.Tag, "!!") { // YAML would silently drop the first word
		r.fail(node, "%q starts with !; put the value in quotes", key)
		return "", false
	}
	before := len(r.mistakes)
	text := reference.ReplaceAllStringFunc(node.Value, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		return r.lookUp(node, match[2:len(match)-1])
	})
	return text, len(r.mistakes) == before
}

func (r *reader) lookUp(node *yaml.Node, name string) string {
	if path, ok := strings.CutPrefix(name, "file:"); ok {
		text := strings.TrimPrefix(string(r.file(node, path)), "\ufeff")
		return strings.TrimRight(text, "\r\n")
	}
	value, ok := os.LookupEnv(name)
	if !ok {
		r.fail(node, "the environment variable %s is not set", name)
	}
	return value
}

// file reads a path that is relative to the configuration file.
func (r *reader) file(node *yaml.Node, path string) []byte {
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(r.path), path)
	}
	content, err := readFile(path)
	if err != nil {
		r.fail(node, "%v", err)
	}
	return content
}

// text returns a value that may not be blank.
func (s section) text(key, fallback string) string {
	text, ok := s.scalar(s.values[key], key)
	text = strings.TrimSpace(text)
	if ok && text == "" {
		s.fail(s.values[key], "%q is empty", key)
	}
	if !ok || text == "" {
		return fallback
	}
	return text
}

func (s section) choice(key, fallback string, choices ...string) string {
	text := s.text(key, fallback)
	if text != fallback && !slices.Contains(choices, strings.ToLower(text)) {
		s.fail(s.values[key], "%q is %q; it must be one of %s", key, text, strings.Join(choices, ", "))
		return fallback
	}
	return strings.ToLower(text)
}

func (s section) flag(key string, fallback bool) bool {
	switch text := s.text(key, strconv.FormatBool(fallback)); strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0":
		return false
	default:
		s.fail(s.values[key], "%q is %q; it must be true or false", key, text)
		return fallback
	}
}

func (s section) number(key string, fallback, least, most int) int {
	text := s.text(key, strconv.Itoa(fallback))
	n, err := strconv.Atoi(text)
	if s.has(key) && (err != nil || n < least || n > most) {
		s.fail(s.values[key], "%q is %q; it must be a whole number from %d to %d", key, text, least, most)
		return fallback
	}
	return n
}

func (s section) duration(key string, fallback time.Duration) time.Duration {
	text := s.text(key, fallback.String())
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d <= 0 {
		s.fail(s.values[key], "%q is %q; it must be a positive time with a unit, such as 500ms or 2s", key, text)
		return fallback
	}
	return d
}

func (s section) durationOrOff(key string, fallback time.Duration) time.Duration {
	if slices.Contains([]string{"0", "0s", "off", "false", "no"}, strings.ToLower(s.text(key, ""))) {
		return 0
	}
	return s.duration(key, fallback)
}

func (s section) requireItems(key string) {
	if node := s.values[key]; node != nil && node.Kind == yaml.SequenceNode && len(node.Content) == 0 {
		s.fail(node, "%q needs at least one item", key)
	}
}

func (s section) forbid(owner string, keys ...string) {
	for _, key := range keys {
		if s.has(key) {
			s.fail(s.values[key], "%q applies only to %s", key, owner)
		}
	}
}
