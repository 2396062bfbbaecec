listen: ":9464"
target:
  url: mongodb://mongodb/?replicaSet=trial
sources:
  - name: shop
    url: postgres://app:trial@shop/app
  - name: billing
    url: postgres://app:trial@billing/app
