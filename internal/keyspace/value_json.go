package keyspace

import "bytes"

// The functions here take the text from some position on and return the text
// from a later one. They return nil, which each of them accepts, when the
// structure is broken or what they look for is absent.

func terminatingJSON(value []byte) bool {
	stamp := jsonMember(jsonMember(value, "metadata"), "deletionTimestamp")
	if len(stamp) == 0 || stamp[0] != '"' {
		return false
	}
	rest := skipJSON(value)
	return rest != nil && len(skipSpace(rest)) == 0
}

// jsonMember moves to the value of the named member of the object at text.
func jsonMember(text []byte, name string) []byte {
	for separator := byte('{'); ; separator = ',' {
		key := skipByte(text, separator)
		if len(key) == 0 || key[0] != '"' {
			return nil
		}
		rest := skipString(key)
		if text = skipByte(rest, ':'); text == nil {
			return nil
		}
		if string(key[1:len(key)-len(rest)-1]) == name {
			return text
		}
		text = skipJSON(text)
	}
}

// skipByte moves past c and the space around it.
func skipByte(text []byte, c byte) []byte {
	if text = skipSpace(text); len(text) == 0 || text[0] != c {
		return nil
	}
	return skipSpace(text[1:])
}

func skipSpace(text []byte) []byte {
	for len(text) > 0 && (text[0] == ' ' || text[0] == '\n' || text[0] == '\t' || text[0] == '\r') {
		text = text[1:]
	}
	return text
}

// skipString moves past the string whose opening quote is text[0].
func skipString(text []byte) []byte {
	for at := 1; ; at++ {
		i := bytes.IndexByte(text[at:], '"')
		if i < 0 {
			return nil
		}
		at += i
		backslashes := 0
		for text[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return text[at+1:]
		}
	}
}

// skipJSON moves past one value. It counts brackets and checks nothing else.
func skipJSON(text []byte) []byte {
	for depth := 0; len(text) > 0; {
		switch text[0] {
		case '"':
			if text = skipString(text); depth == 0 {
				return text
			}
			continue
		case '{', '[':
			depth++
		case '}', ']':
			if depth == 0 {
				return text
			}
			if depth--; depth == 0 {
				return text[1:]
			}
		case ',':
			if depth == 0 {
				return text
			}
		}
		text = text[1:]
	}
	return nil
}
