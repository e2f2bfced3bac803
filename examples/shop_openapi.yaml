# A small OpenAPI document, to try `simrl init --openapi` on.
openapi: 3.1.0
info: {title: Shop, version: "1"}
servers: [{url: "https://shop.example.com/v1"}]
paths:
  /orders:
    get:
      operationId: listOrders
      summary: List orders, newest first.
      tags: [orders]
      parameters:
        - {name: state, in: query, schema: {type: string, enum: [open, shipped]}}
        - {name: page, in: query, schema: {type: integer, minimum: 1}}
      responses: {"200": {description: A page of orders.}}
    post:
      operationId: createOrder
      summary: Place an order.
      tags: [orders]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}
      responses: {"201": {description: The new order.}}
  /orders/{id}:
    delete:
      operationId: cancelOrder
      summary: Cancel an order.
      tags: [orders]
      parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
      responses: {"204": {description: It is cancelled.}}
  /products:
    get:
      operationId: listProducts
      summary: List products.
      tags: [products]
      responses: {"200": {description: All products.}}
components:
  schemas:
    Order:
      type: object
      properties:
        id: {type: integer, readOnly: true}
        product_ids: {type: array, items: {type: integer}}
      required: [id, product_ids]
