// Package frameworks has recipes for mounting the idemhttp middleware in net/http, chi, Echo, Gin and Fiber.
// Each file is independent; copy the one for your framework.
//
// The middleware can store only a response that is written to the http.ResponseWriter that it passes on.
// Echo, Gin and Fiber write some responses elsewhere or later, and their recipes correct that.
package frameworks
