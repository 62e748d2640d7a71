//! Every Helm and kubectl command of the manual runs in a real cluster, in the manual's order, and has its effect.

mod cluster;
mod effects;
mod fleet;
mod recipes;

use cluster::ManualCluster;
use effects::EFFECTS;
use nodepulse_lab::Lab;

#[test]
fn every_recipe_of_the_manual_has_its_effect() {
    let recipes = recipes::all();
    let commands = || recipes.iter().flat_map(|recipe| &recipe.commands);
    for (words, _) in EFFECTS {
        assert!(commands().any(|command| command.contains(words)), "no command of the manual has {words:?}");
    }

    let lab = Lab::new();
    let mut cluster = ManualCluster::start(&lab);
    for recipe in &recipes {
        cluster.reset(recipe.needs_release());
        for command in &recipe.commands {
            println!("{}: {command}", recipe.page);
            match EFFECTS.iter().find(|(words, _)| command.contains(words)) {
                Some((_, run_and_check)) => run_and_check(&mut cluster, command),
                None => effects::leaves_the_answers_right(&mut cluster, command),
            }
        }
    }
}
