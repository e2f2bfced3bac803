openapi: 3.0.3
info: {title: Catalogue, version: "1"}
paths:
  /books/{id}:
    patch:
      operationId: editBook
      summary: Change a book.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: notify, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - {name: X-Reason, in: header, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {title: {type: string}}}
      responses:
        "200": {description: The book.}
