package frameworks

import (
	"net/http"

	"github.com/labstack/echo/v4"
)

// MountEcho4 applies idempotent, a result of idemhttp.Middleware, to the routes of e. Call it after adding
// the authentication middleware.
func MountEcho4(e *echo.Echo, idempotent func(http.Handler) http.Handler) {
	e.Use(echo.WrapMiddleware(idempotent), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if err := next(c); err != nil {
				c.Error(err) // writes the error response now, so that it is stored
			}
			return nil
		}
	})
}
