use foldspar::prelude::*;

const COUNT: usize = 20_000;

type Draw = fn() -> Result<Tensor>;

fn filled(fill: fn(&mut Tensor) -> Result<()>) -> Result<Tensor> {
    Tensor::zeros([COUNT]).and_then(|mut x| fill(&mut x).map(|()| x))
}

#[test]
fn draws_have_their_moments_and_repeat_with_the_seed() -> Result<()> {
    #[rustfmt::skip]
    let cases: [(&str, Draw, f64, f64); 15] = [
        ("rand", || Tensor::rand([COUNT]), 0.5, 1.0 / 12.0),
        ("rand_like", || Tensor::zeros_with([COUNT], DType::F16).rand_like(), 0.5, 1.0 / 12.0),
        ("randn_like", || Tensor::zeros([COUNT]).randn_like(), 0.0, 1.0),
        ("complex randn", || Tensor::randn_with([COUNT], DType::C64).imag(), 0.0, 0.5),
        ("randint", || Tensor::randint(-2, 4, [COUNT]), 0.5, 35.0 / 12.0),
        ("randint_like", || Tensor::zeros_with([COUNT], DType::U8).randint_like(254, 256), 254.5, 0.25),
        ("bernoulli", || Tensor::full([COUNT], 0.2).bernoulli(), 0.2, 0.16),
        ("normal", || Tensor::full([COUNT], 3.0).normal(2.0), 3.0, 4.0),
        ("dropout", || Tensor::ones([COUNT]).dropout(0.5, true), 1.0, 1.0),
        ("uniform_", || filled(|x| x.uniform_(-1.0, 5.0)), 2.0, 3.0),
        ("normal_", || filled(|x| x.normal_(-1.0, 0.5)), -1.0, 0.25),
        ("exponential_", || filled(|x| x.exponential_(2.0)), 0.5, 0.25),
        ("bernoulli_", || filled(|x| x.bernoulli_(0.7)), 0.7, 0.21),
        ("multinomial", || Tensor::new([4], [1., 0., 3., 0.]).multinomial(COUNT, true), 1.5, 0.75),
        ("multinomial once", || Tensor::new([3], [1., 0., 3.]).expand([COUNT, 3]).multinomial(1, false), 1.5, 0.75),
    ];
    for (name, draw, want_mean, want_variance) in cases {
        manual_seed(9);
        let (first, second) = (draw()?, draw()?);
        manual_seed(9);
        assert!(draw()?.equal(&first)? && !first.equal(&second)?, "{name}");
        let (variance, mean) = first.to(DType::F64).var_mean()?;
        let (variance, mean) = (variance.item::<f64>()?, mean.item::<f64>()?);
        assert!(
            (mean - want_mean).abs() < 4.0 * (want_variance / COUNT as f64).sqrt(),
            "{name}: mean {mean}"
        );
        assert!((variance / want_variance - 1.0).abs() < 0.08, "{name}: variance {variance}");
    }
    Ok(())
}

#[test]
fn draws_without_replacement_are_distinct() -> Result<()> {
    let all = Tensor::arange(0, 50, 1)?;
    for order in [Tensor::randperm(50)?, Tensor::ones([50]).multinomial(50, false)?] {
        assert!(!order.equal(&all)? && order.sort(0, false)?.0.equal(&all)?);
    }
    Ok(())
}
