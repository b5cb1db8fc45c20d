package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// price is the value of a flag: zero or more, in any currency.
type price float64

// UnmarshalText takes only decimals, where ParseFloat would also take NaN and hexadecimal.
func (p *price) UnmarshalText(text []byte) error {
	number := strings.TrimSpace(string(text))
	value, err := strconv.ParseFloat(number, 64)
	if err != nil || !regexp.MustCompile(`^[\d.][\d.eE+-]*$`).MatchString(number) {
		return fmt.Errorf("%q is not a number of 0 or more, with a decimal point and no currency; for example 0.005", text)
	}
	*p = price(value)
	return nil
}
