# Is this card payment fraud? Only a chargeback says so, days or weeks later. See docs/guides/fraud.md.
name: fraud
task: binary

features:
  topic: fraud.payments
  id_field: payment
  time_field: time
  fields:
    amount: number
    abroad: number
    channel: category
    trade: category
    merchant: category
    hour: hour
    uses_1h: {type: count, per: card, over: 1h}
    spent_1d: {type: sum, of: amount, per: card, over: 1d}
    usual_amount: {type: mean, of: amount, per: card, over: 30d}
    idle: {type: since_last, per: card, over: 30d}

labels:
  topic: fraud.chargebacks
  field: fraud
  time_field: reported
  wait: 30d
  default: false # no chargeback within the wait means no fraud, and one that is withdrawn is replaced
  skip_if: {status: declined} # nobody can know what a declined payment was
  sample_negatives: 0.1

models:
  ftrl: ftrl

threshold: {rate: 0.01} # flag one payment in a hundred

kafka:
  bootstrap.servers: 127.0.0.1:9092
